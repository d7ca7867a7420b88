"""Prints a CSV of prompts and answers to try the preset `text` on.

python examples/make_pairs.py sort > pairs.csv    # or: reverse, substitute
"""

import random
import sys

LETTERS = "abcdefghijklmnopqrstuvwxyz"
RULES = {
    "sort": lambda word: "".join(sorted(word)),
    "reverse": lambda word: word[::-1],
    "substitute": lambda word: word.translate(str.maketrans(LETTERS, "qwertyuiopasdfghjklzxcvbnm")),
}

rng = random.Random(0)
print("prompt,answer")
for _ in range(10_000):
    word = "".join(rng.choices(LETTERS, k=rng.randint(3, 12)))
    print(f"{word},{RULES[sys.argv[1]](word)}")
