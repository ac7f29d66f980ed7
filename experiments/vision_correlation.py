"""python experiments/vision_correlation.py --config=configs/vision_correlation.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("vision_correlation")
