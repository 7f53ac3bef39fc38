"""``python -m tpugen``."""

from tpugen.cli import main

raise SystemExit(main())
