"""A model that keeps learning, on which `estimators` and the command's `learn` are both thin.

It does not import scikit-learn, which would take longer than a prediction does.
"""
