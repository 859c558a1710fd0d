resources: [operator.yaml]
configMapGenerator:
  - {name: greeter, namespace: operators, files: [greeter.py]}
