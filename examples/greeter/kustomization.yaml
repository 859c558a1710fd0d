resources: [operator.yaml]
configMapGenerator:
  - {name: program, namespace: operators, files: [greeter.py]}
