"""python experiments/rule_space.py --config=configs/rule_space.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_space")
