"""python experiments/rule_geometry.py --config=configs/rule_geometry.py:paper --workdir=DIR"""

from featjax import cli

if __name__ == "__main__":
    cli.launch("rule_geometry")
