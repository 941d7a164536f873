"""Imports the user's functions, given as SETTING FUNCTION…, and names the first that fails."""

import sys

from nighttrain.common.user_code import load_attribute, load_function
from nighttrain.errors import NighttrainError

if __name__ == "__main__":
    for setting, function in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        try:
            (load_attribute if setting == "train.workload" else load_function)(function)
        except NighttrainError as error:
            sys.exit(f"{setting}: {' '.join(str(error).split())}")
