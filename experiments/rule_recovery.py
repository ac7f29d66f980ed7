"""python experiments/rule_recovery.py --config=configs/rule_recovery.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_recovery")
