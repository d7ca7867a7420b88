"""The words that a page must explain, each below the passage in which a reader first meets it."""

import re
from collections.abc import Mapping

# A pattern that finds the term in a passage, its name, and its meaning. docs/glossary.md has the same.
TERMS = (
    ("mask", "masked", "Hidden. A masked diffusion model starts from an answer that is all blanks, and fills them in any order."),
    ("commit", "commit", "To write a token into a blank. Most decoders never take it back."),
    ("decod", "decoder", "The rule that says which blank to fill next. It needs no training, so one model can try several."),
    ("shortcut", "confidence shortcut", "Filling the surest blank first, even if what it depends on is still blank. That works on usual problems, and can fail on rare, hard ones."),
    ("oracle", "oracle", "A decoder that is told the right order of the blanks by a solver, but never their tokens. It shows what the model knows."),
    ("solver", "solver", "An ordinary program that works out the task's answers. A method without one can be used where nobody knows the answer."),
    (r"scheme|\bmasking", "scheme, or masking", "The rule for which parts of an answer are hidden in training."),
    (r"\barms?\b", "arm", "One way of training that is compared with others, usually a scheme."),
    ("seed", "seed", "The random start of one training run. Runs that differ only in their seed show how much is luck."),
    (r"strat(um|a)", "stratum", "A range of difficulty, with test problems of its own. 4-7 is difficulty 4 to 7, and 28+ is 28 or more."),
    ("natural", "natural problems", "Drawn as the training problems are, so hard ones are rare among them."),
    (r"\bpass(es)?\b(?!@)", "pass", "One run of the network on one problem: the unit of cost."),
    (r"\d \[|% \[|interval", "[low, high]", "A 95% interval: the range in which the true value plausibly lies."),
    (r"\bpoints\b", "points", "Percentage points: from 60% to 70% is 10 points."),
    ("preset", "preset", "A ready-made set of settings."),
    ("trajectory", "trajectory failure", "A wrong answer that the oracle's order gets right, with the same model."),
    ("representation", "representation failure", "A wrong answer that the oracle's order gets wrong too."),
    ("premature", "premature", "Of a commit: made while something that it depends on was still blank."),
    ("coverage", "coverage", "Of the training on blanks that depend on others, the share in which those others were shown."),
    ("validation", "validation problems", "Kept out of training, to watch its progress. They are not the test problems."),
    ("exact match", "exact match", "The answer is the reference answer itself, and not just a right one."),
    ("token accuracy", "token accuracy", "The share of single blanks that are filled as in the reference answer."),
    ("slot match", "slot match", "Every blank is filled as in the reference answer, even the padding after its end."),
    (r"stability|\bby S\b", "stability, S", "How alike the network's inner states are when it answers one problem twice, from 0 to 1."),
    ("calibrat", "calibrated", "Measured against what is usual for this model, on other problems."),
    ("lucky guess", "lucky guess", "A right answer that is not stable."),
    ("silent failure", "silent failure", "A wrong answer that is stable."),
    ("AUROC", "AUROC", "How well a signal tells wrong answers from right ones: 0.5 is chance, and 1 is perfect."),
)  # fmt: skip


class Glossary:
    """Hands out each explanation once."""

    def __init__(self) -> None:
        self._waiting = {name: (pattern, meaning) for pattern, name, meaning in TERMS}
        self._known: set[tuple[str, str]] = set()

    def learn(self, descriptions: Mapping[str, str]) -> str:
        """Adds the names of a section's own arms and decoders. It returns no text, so a template can call it."""
        for name, meaning in descriptions.items():
            if (name, meaning) not in self._known:
                self._known.add((name, meaning))
                self._waiting[name] = (rf"(?<!\w){re.escape(name)}(?!\w)", meaning)
        return ""

    def first_used_in(self, *passages: str) -> list[tuple[str, str]]:
        """In the order in which they come, and then those that their meanings use."""
        text = "\n".join(passages)
        found = {
            name: match.start()
            for name, (pattern, _) in self._waiting.items()
            if (match := re.search(pattern, text, re.IGNORECASE))
        }
        terms = [(name, self._waiting.pop(name)[1]) for name in sorted(found, key=found.__getitem__)]
        return terms + (self.first_used_in(*(meaning for _, meaning in terms)) if terms else [])
