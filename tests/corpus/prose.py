"""Seeded text that reads roughly like a household's affairs."""

import random

_PEOPLE = "Amara Bruno Chen Dalia Emil Farida Gus Hana Ivo Jonna Kofi Lena Marek Nadia Otto Priya Quinn Rosa"
_VERBS = (
    "ordered,paid for,asked about,cancelled,prefers,repaired,is waiting for,moved,checked,renewed,complained about,"
    "photographed,borrowed,sold,insured,measured,forgot,recommended,returned,booked,compared,approved,postponed"
)
_QUALITIES = "new old spare second cheaper broken shared blue overdue monthly northern heavy quiet rented signed small"
_THINGS = (
    "hive,invoice,train ticket,boiler,passport,router,lease,bicycle,tax return,prescription,camera,greenhouse,ladder,"
    "mortgage,piano,server,freezer,contract,telescope,van,fence,newsletter,domain,honey press,workshop,timetable,"
    "survey,pension,laptop,recipe,grant,parcel,cottage,spreadsheet,generator,manuscript,kiln,licence,orchard,boat"
)
_OCCASIONS = (
    "before the trip to,after the meeting in,at the market in,for the office in,through a dealer in,"
    "on the way back from,during the fair at,with a cousin from"
)
_SYLLABLES = "al ber cas dor el fen gar hol is kir lun mar nor os pen ros sal tor ven wick"


class Prose(random.Random):
    def word(self):
        return "".join(self.choices(_SYLLABLES.split(), k=3))

    def sentence(self):
        who, quality = self.choice(_PEOPLE.split()), self.choice(_QUALITIES.split())
        verb, thing, occasion = (self.choice(words.split(",")) for words in (_VERBS, _THINGS, _OCCASIONS))
        return f"{who} {verb} the {quality} {thing} {occasion} {self.word().title()}."

    def paragraph(self, fewest=1, most=6):
        return " ".join(self.sentence() for _ in range(self.randint(fewest, most)))

    def bullets(self, count):
        return "".join(f"- {self.sentence()}\n" for _ in range(count))

    def document(self, title, sections=3):
        parts = (f"## {self.word().title()}\n\n{self.paragraph(2, 6)}\n" for _ in range(sections))
        return "\n".join([f"# {title}\n", *parts])

    def photo(self):
        return b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + self.randbytes(self.randint(15_000, 70_000)) + b"\xff\xd9"
