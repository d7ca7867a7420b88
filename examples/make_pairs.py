"""Prints a CSV of prompts and answers to try the preset `text` on.

python examples/make_pairs.py sort > pairs.csv    # or: reverse, substitute, colours, sums
"""

import random
import sys

LETTERS = "abcdefghijklmnopqrstuvwxyz"
RULES = {
    "sort": lambda word: "".join(sorted(word)),
    "reverse": lambda word: word[::-1],
    "substitute": lambda word: word.translate(str.maketrans(LETTERS, "qwertyuiopasdfghjklzxcvbnm")),
}
COLOURS = {"grass": "green", "sky": "blue", "snow": "white", "coal": "black", "blood": "red", "lemon": "yellow"}

rng = random.Random(0)
print("prompt,answer")
for _ in range(10_000):
    if sys.argv[1] == "colours":  # words, for a pretrained model
        things = rng.choices(list(COLOURS), k=rng.randint(2, 5))
        print(f"{' '.join(things)},{' '.join(COLOURS[thing] for thing in things)}")
    elif sys.argv[1] == "sums":  # with working, and a final answer
        thing, (a, b, c) = rng.choice(["pens", "cups", "hats", "keys", "maps"]), rng.choices(range(1, 10), k=3)
        print(f"I have {a} {thing} and get {b} and {c} more.,{a} + {b} = {a + b} so {a + b} + {c} #### {a + b + c}")
    else:
        word = "".join(rng.choices(LETTERS, k=rng.randint(3, 12)))
        print(f"{word},{RULES[sys.argv[1]](word)}")
