"""python experiments/rule_features.py --config=configs/rule_features.py:paper"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_features")
