apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shouts.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Shout, plural: shouts}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Loud, type: string, jsonPath: .status.loud}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [text]
              properties:
                text: {type: string}
            status:
              type: object
              properties:
                loud: {type: string}
