"""python experiments/binary_similarity.py --config=configs/binary_similarity.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("binary_similarity")
