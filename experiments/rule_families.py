"""python experiments/rule_families.py --config=configs/rule_families.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_families")
