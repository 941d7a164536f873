"""Imports the user's functions, and names the first that fails: `python -m nighttrain.project SETTING FUNCTION…`."""

import sys

from nighttrain.errors import NighttrainError
from nighttrain.user_code import load_function

if __name__ == "__main__":
    for setting, function in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        try:
            load_function(function)
        except NighttrainError as error:
            sys.exit(f"{setting}: {' '.join(str(error).split())}")
