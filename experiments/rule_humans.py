"""python experiments/rule_humans.py --config=configs/rule_humans.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_humans")
