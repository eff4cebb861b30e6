"""`python -m tensorgraph` is the `tensorgraph` command."""

from tensorgraph.cli import main

raise SystemExit(main())
