"""The real `step`, `Witness` and admission, in a cluster that runs on a fake clock."""
