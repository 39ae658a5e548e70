"""Results files, and the tables and plots that `cljax report` makes of them."""

from cljax.report._save import save

__all__ = ["save"]
