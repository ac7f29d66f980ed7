"""python experiments/vision_similarity.py --config=configs/vision_similarity.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("vision_similarity")
