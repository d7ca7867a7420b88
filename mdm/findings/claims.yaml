# What Kim and No claim in "The Confidence Shortcut" (arXiv 2605.29123), by task. Each is about the hardest problems.
#
# `of` holds two cells, each a masking and a decoder, and the claim is that the first solves more than the second.
# With `count` it holds one cell, and the claim is about most of its failures. `count` leads to their number in a row of
# the diagnosis.
addition:
  - says: PUMA trails uniform masking
    of: [[uniform, confidence], [puma, confidence]]
  - says: the oracle's order restores PUMA
    of: [[puma, oracle], [puma, confidence]]
  - says: PAPL trails uniform masking
    of: [[uniform, confidence], [papl, confidence]]
  - says: PAPL trails even in the oracle's order
    of: [[uniform, oracle], [papl, oracle]]
  - says: PUMA's first wrong digit is written too early
    of: [[puma, confidence]]
    count: [premature_errors]
  - says: PUMA is sure of its first wrong digit
    of: [[puma, confidence]]
    count: [confident_errors]
  - says: PUMA's first wrong digit is off by one
    of: [[puma, confidence]]
    count: [errors, off by, "1"]
  - says: PUMA's first wrong digit is at the top of a carry chain
    of: [[puma, confidence]]
    count: [errors, place, top of a chain]
maze:
  - says: PUMA trails uniform masking
    of: [[uniform, confidence], [puma, confidence]]
  - says: the oracle's order restores PUMA
    of: [[puma, oracle], [puma, confidence]]
  - says: PAPL trails uniform masking
    of: [[uniform, confidence], [papl, confidence]]
listops:
  - says: PUMA trails uniform masking
    of: [[uniform, confidence], [puma, confidence]]
  - says: PAPL trails uniform masking
    of: [[uniform, confidence], [papl, confidence]]
sudoku:
  - says: PUMA is ahead of uniform masking
    of: [[puma, confidence], [uniform, confidence]]
