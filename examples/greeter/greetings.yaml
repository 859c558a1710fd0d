apiVersion: v1
kind: Namespace
metadata: {name: team-1}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-1}
spec: {name: team 1}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-2}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-2}
spec: {name: team 2}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-3}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-3}
spec: {name: team 3}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-4}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-4}
spec: {name: team 4}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-5}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-5}
spec: {name: team 5}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-6}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: hello, namespace: team-6}
spec: {name: team 6}
