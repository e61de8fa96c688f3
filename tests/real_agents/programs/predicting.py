"""DSPy: it speaks HTTP over a socket of its own, and keeps answers in a cache on disk."""

import sys

import dspy

with dspy.context(lm=dspy.LM("openai/gpt-4o")):
    print(dspy.Predict("question -> report")(question=sys.argv[1]).report)
