"""python experiments/vision_redundancy.py --config=configs/vision_redundancy.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("vision_redundancy")
