"""What every prompt starts with. A small model follows these far more closely than any rule."""

import json
from typing import Any

from hotgraph.base.completion import Message

_FILES = """\
[Files here]
```
.git/
bands.csv
player/sound.conf
player/themes/dusk.conf
radio.log
songs.csv
==> bands.csv <==
band,town
Mono,Bergen
==> radio.log <==
Mon 07:10 tuned station=north 94 dB
Mon 07:12 static station=east 31 dB
==> songs.csv <==
title,band,plays
Echo,Mono,31
SQL tables: files(path, bytes, modified), commits(hash, date, author, subject), \
changes(hash, path, changed_at, changed_by), bands(band, town), songs(title, band, plays)
```
"""
# A question, then each reply with the output that it got, then the answer.
_READING: tuple[tuple[Any, ...], ...] = (
    (
        "What colour is the player's theme?",
        ({"search": "theme", "in": "."}, "./player/sound.conf:theme = themes/dusk.conf"),
        ({"show": "player/themes/dusk.conf"}, "colour = plum"),
        "The colour is plum.",
    ),
    (
        "Which town is the band behind Tide from?",
        (
            {"sql": "SELECT title, town FROM songs JOIN bands USING (band) WHERE title = 'Tide'"},
            "title: Tide, town: Cork",
        ),
        "Cork.",
    ),
    (
        "How often was there static on station east?",
        ({"count": "static east", "in": "radio.log"}, "radio.log:23"),
        "23 times.",
    ),
    (
        "Who wrote the lyrics of Tide?",
        ({"search": "lyrics", "in": "."}, ""),
        "I could not find who wrote the lyrics.",
    ),
    (
        "Which station is tuned the most?",
        (
            {"commonest": "tuned", "in": "radio.log"},
            "Tue, 11 times\nstation=north, 14 times",
        ),
        "Station north, 14 times.",
    ),
    (
        "Which theme takes the least room?",
        (
            {
                "sql": "SELECT path, bytes FROM files WHERE path LIKE '%theme%' "
                "ORDER BY bytes LIMIT 1"
            },
            "path: player/themes/dusk.conf, bytes: 14",
        ),
        "player/themes/dusk.conf, with 14 bytes.",
    ),
    (
        "Who last committed something about shuffle?",
        (
            {
                "sql": "SELECT author, subject FROM commits WHERE subject LIKE '%shuffle%' "
                "ORDER BY date DESC LIMIT 1"
            },
            "author: moth, subject: Turn shuffle off",
        ),
        "moth did.",
    ),
    (
        "Which station was the loudest?",
        ({"run": "sort -k5 -rn radio.log | head -2"}, "Fri 21:40 tuned station=west 108 dB"),
        "Station west, at 108 dB.",
    ),
)
_WRITING: tuple[Any, ...] = (
    "Turn shuffle on.",
    ({"search": "shuffle", "in": "."}, "./player/sound.conf:shuffle = off"),
    (
        {
            "edit": "player/sound.conf",
            "find": "shuffle = off",
            "replace": "shuffle = on",
            "check": "grep shuffle player/sound.conf",
        },
        "shuffle = on",
    ),
    "I changed shuffle to on.",
)


def examples(*, writing: bool) -> list[Message]:
    messages: list[Message] = []
    for question, *steps, answer in (*_READING, *[_WRITING] * writing):
        heading = "" if messages else f"{_FILES}[Recent Communications]\n"
        messages.append(Message("user", f"{heading}ASK from OPERATOR: {question}"))
        for reply, output in steps:
            shown = f"ok\n```\n{output}\n```" if output else "nothing matched"
            messages.append(Message("assistant", json.dumps(reply)))
            messages.append(Message("user", f"RESULT from SYSTEM_EXEC: {shown}"))
        messages.append(Message("assistant", json.dumps({"answer": answer})))
    return messages
