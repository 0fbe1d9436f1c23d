# The AWS Load Balancer Controller registers the pods, and readygate gates and drains them.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: aws
spec:
  allow:
    - namespaces: ["*"]
      pools: ["arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/*"]
  aws:
    region: eu-west-1
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    readygate.io/inject: enabled
---
# With no readygate.io/pool, the pools are those of the Service's TargetGroupBindings.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    readygate.io/balancer: aws
    readygate.io/drain: 30s
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
