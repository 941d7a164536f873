import sys

from nighttrain.p2p.command import main

if __name__ == "__main__":
    sys.exit(main("collectives"))
