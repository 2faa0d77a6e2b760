"""Film the demo's incident as incident.gif, for the top of the README. It needs Pillow too."""

import io

from camera import FOLDER, as_png, as_svg, disguise, drive
from PIL import Image

from lastgood.demo.incident import staged_incident

SIZE = (120, 32)
WIDTH_PIXELS = 1080
MOST_BYTES = 1_000_000
#: The steps of the restore are filmed at most this many times.
MOST_WORKING_FRAMES = 6


async def film(hands, frames):
    def hold(seconds):
        frames.append((as_svg(hands), seconds))

    async def type_slowly(*stretches):
        for stretch in stretches:
            await hands.pilot.press(*stretch)
            hold(0.3)

    async def watch(key):
        """Press a key that starts work, and film that work at even intervals."""
        await hands.pilot.press(key)
        working = []
        while hands.app.tasks.writing:
            await hands.pilot.pause(0.4)
            working.append(as_svg(hands))
        frames.extend((svg, 0.5) for svg in working[:: len(working) // MOST_WORKING_FRAMES + 1])
        await hands.settle()

    hold(3.5)
    await hands.press("enter", "g")
    hold(3)
    await hands.press("1", "r")
    hold(3)
    await hands.press("c")
    hold(1)
    await type_slowly("a", "d", "a")
    await watch("enter")
    hold(1.5)
    await hands.press("i")
    await type_slowly("What ", "do you ", "remember?")
    await hands.press("enter")
    hold(3)
    await hands.press("escape")
    await watch("n")
    hold(5)


def save(frames, file):
    options = "--width", str(WIDTH_PIXELS), "--background-color", "#292929"
    pictures = [Image.open(io.BytesIO(as_png(svg, *options))).convert("RGB") for svg, _ in frames]
    # With one palette for all, a frame need only hold what has changed.
    sheet = Image.new("RGB", (WIDTH_PIXELS, pictures[0].height * len(pictures)))
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (0, number * picture.height))
    palette = sheet.quantize(64, Image.Quantize.FASTOCTREE)
    first, *rest = [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]
    durations = [round(1000 * seconds) for _, seconds in frames]
    first.save(file, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)
    if file.stat().st_size > MOST_BYTES:
        raise SystemExit(f"{file} has {file.stat().st_size:,} bytes, and should have at most {MOST_BYTES:,}.")


if __name__ == "__main__":
    disguise()
    filmed = []
    with staged_incident() as incident:
        drive(incident.operator, lambda hands: film(hands, filmed), SIZE, incident.story, from_launch=True)
    save(filmed, FOLDER / "incident.gif")
