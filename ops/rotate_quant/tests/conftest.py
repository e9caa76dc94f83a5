import sys
from pathlib import Path

# The helpers beside this file have names that no other operator uses.
sys.path.insert(0, str(Path(__file__).parent))
