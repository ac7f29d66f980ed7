"""python experiments/vision_suppression.py --config=configs/vision_suppression.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("vision_suppression")
