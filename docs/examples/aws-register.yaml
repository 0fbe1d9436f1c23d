# readygate fills the target group shop-web, which Terraform made. No AWS controller runs.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: aws
spec:
  mode: Register
  allow:
    - namespaces: [shop]
      pools:
        - "{namespace}-*"
        - "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/{namespace}-*"
  aws:
    region: eu-west-1
    # Leave these two out to call AWS with the role of readygate's ServiceAccount.
    roleArn: arn:aws:iam::111122223333:role/readygate-targets
    externalId: production-cluster
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    readygate.io/inject: enabled
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    readygate.io/balancer: aws
    readygate.io/pool: shop-web
    readygate.io/drain: 30s
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
