"""The ensemble from a few real networks, for which infinite width is the guide.

It supplies a preconditioner for their steps, a control variate, and a prior for each row.
"""
