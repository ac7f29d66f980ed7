"""python experiments/rule_depth.py --config=configs/rule_depth.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_depth")
