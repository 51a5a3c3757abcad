import sys
from importlib import import_module

# By name, because the package's source lies in the top-level cli/ folder.
sys.exit(import_module("converters.cli").main())
