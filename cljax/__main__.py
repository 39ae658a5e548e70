"""`python -m cljax`."""

from cljax.cli import main

raise SystemExit(main())
