"""Pressing the console's keys."""

import asyncio

from lastgood_console.app import Console


class Hands:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    async def settle(self):
        await self.pilot.pause(0.01)
        while self.app.tasks.running:
            await asyncio.sleep(0.02)
            await self.pilot.pause(0.01)
        await self.pilot.pause(0.01)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def open(self, title):
        await self.press(str([view.TITLE for view in self.app.views].index(title) + 1))

    async def type(self, words):
        await self.pilot.press(*words)
        await self.press("enter")

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        """What is on it, as one line with single spaces."""
        return " ".join(" ".join(self.lines).replace("│", " ").split())

    @property
    def toasts(self):
        return [toast.message for toast in self.app._notifications]


def drive(engine, script, size=(80, 24), story=""):
    async def session():
        app = Console(engine, story)
        async with app.run_test(size=size) as pilot:
            hands = Hands(pilot)
            await hands.settle()
            await script(hands)
        assert app.fault is None

    asyncio.run(session())
