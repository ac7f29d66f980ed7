"""python experiments/rule_dynamics.py --config=configs/rule_dynamics.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_dynamics")
