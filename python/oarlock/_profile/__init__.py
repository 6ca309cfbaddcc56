"""Recording and reporting, behind `oarlock.profile` and the `profile` and `report` commands."""
