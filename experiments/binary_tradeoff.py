"""python experiments/binary_tradeoff.py --config=configs/binary_tradeoff.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("binary_tradeoff")
