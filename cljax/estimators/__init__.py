"""Models that keep learning, with scikit-learn's interface.

>>> from cljax import estimators
>>> model = estimators.Classifier("ncm").fit([[0, 1], [1, 0]], ["up", "right"])
>>> model.partial_fit([[-1, 0]], ["left"]).predict([[-2, 0], [0, 2]]).tolist()
['left', 'up']
"""

from cljax.estimators._classifier import Classifier
from cljax.estimators._loading import from_run, load
from cljax.estimators._regressor import Regressor

__all__ = ["Classifier", "Regressor", "from_run", "load"]
