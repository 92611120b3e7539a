"""Seeded random graphs, on which tensord must agree with ONNX Runtime, LiteRT and itself.

recipes.py lists the kinds of graph, which are drawn on a draft.py. cases.py adds the requests and
the oracle's verdicts, verdict.py states the tolerances, and compare.py asks the servers.

To add a pattern, write a function from a draft to its result and give it a row in recipes.py. Where
the oracle is wrong, say so with `Draft.avoid` beside the operator, as narrowly as can be.
"""
