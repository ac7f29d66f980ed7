"""What every experiment gets: configs, the runner, its folder, dry runs, claims and the page."""
