"""The words that a page must explain. Each carries its meaning where it stands."""

import re
from collections.abc import Mapping

from markupsafe import Markup, escape

# A pattern that finds the term in a passage, its name, and its meaning. docs/glossary.md has the same.
TERMS = (
    ("masked", "masked", "Hidden. A masked diffusion model starts from an answer that is all blanks, and fills them in any order."),
    ("commits?", "commit", "To write a token into a blank. Most decoders never take it back."),
    ("decoders?|decoding", "decoder", "The rule that says which blank to fill next. It needs no training, so one model can try several."),
    ("shortcut", "confidence shortcut", "Filling the surest blank first, even if what it depends on is still blank. That works on usual problems, and can fail on rare, hard ones."),
    ("oracle", "oracle", "A decoder that is told the right order of the blanks by a solver, but never their tokens. It shows what the model knows."),
    ("solver", "solver", "An ordinary program that works out the task's answers. A method without one can be used where nobody knows the answer."),
    ("schemes?|maskings?", "scheme, or masking", "The rule for which parts of an answer are hidden in training."),
    ("arms?", "arm", "One way of training that is compared with others, usually a scheme."),
    ("seeds?", "seed", "The random start of one training run. Runs that differ only in their seed show how much is luck."),
    ("stratum|strata", "stratum", "A range of difficulty, with test problems of its own. 4-7 is difficulty 4 to 7, and 28+ is 28 or more."),
    ("natural(?: problems)?", "natural problems", "As the task's generator or the file gives them, with no regard to difficulty, so hard ones are rare."),
    ("pass(?:es)?(?!@)", "pass", "One run of the network on one problem: the unit of cost."),
    ("intervals?", "[low, high]", "A 95% interval: the range in which the true value plausibly lies."),
    ("points", "points", "Percentage points: from 60% to 70% is 10 points."),
    ("preset", "preset", "A ready-made set of settings."),
    ("trajectory", "trajectory failure", "A wrong answer that the oracle's order gets right, with the same model."),
    ("representation", "representation failure", "A wrong answer that the oracle's order gets wrong too."),
    ("premature", "premature", "Of a commit: made while something that it depends on was still blank."),
    ("coverage", "coverage", "Of the training on blanks that depend on others, the share in which those others were shown."),
    ("validation", "validation problems", "Kept out of training, to watch its progress. They are not the test problems."),
    ("exact match", "exact match", "The answer is the reference answer itself, and not just a right one."),
    ("token accuracy", "token accuracy", "The share of single blanks that are filled as in the reference answer."),
    ("slot match", "slot match", "Every blank is filled as in the reference answer, even the padding after its end."),
    ("stability|(?<=by )S", "stability, S", "How alike the network's inner states are when it answers one problem twice, from 0 to 1."),
    ("calibrated|calibration", "calibrated", "Measured against what is usual for this model, on other problems."),
    ("lucky guess(?:es)?", "lucky guess", "A right answer that is not stable."),
    ("silent failures?", "silent failure", "A wrong answer that is stable."),
    ("AUROC", "AUROC", "How well a signal tells wrong answers from right ones: 0.5 is chance, and 1 is perfect."),
)  # fmt: skip


class Glossary:
    """Turns passages into HTML in which terms and names explain themselves, and remembers which terms it has met."""

    def __init__(self) -> None:
        self.used: dict[str, str] = {}

    def explained(self, passage: str, names: Mapping[str, str]) -> Markup:
        """A term is marked once in a passage. Text between backticks is code, or one of the `names`."""
        quoted = "|".join([*(f"`{re.escape(name)}`" for name in names), "`[^`]+`"])
        terms = "|".join(pattern for pattern, _, _ in TERMS)
        parts, marked = [], set()
        for match in re.finditer(rf"(?P<code>{quoted})|\b(?i:(?P<term>{terms}))\b|\w+|.", passage, re.DOTALL):
            if match["code"]:
                parts.append(self.name(match["code"][1:-1], names))
            elif match["term"] and (term := _term_at(passage, match.start())) not in marked:
                marked.add(term)
                self.used[term[0]] = term[1]
                parts.append(Markup('<abbr tabindex="-1" title="{}">{}</abbr>').format(term[1], match[0]))
            else:
                parts.append(escape(match[0]))
        return Markup().join(parts)

    def name(self, label: str, names: Mapping[str, str]) -> Markup:
        if label not in names:
            return Markup("<code>{}</code>").format(label)
        return Markup('<code tabindex="-1" title="{}">{}</code>').format(names[label], label)


def _term_at(passage: str, start: int) -> tuple[str, str]:
    """The name and the meaning of the term that begins there."""
    return next(term[1:] for term in TERMS if re.compile(term[0], re.IGNORECASE).match(passage, start))
