# The Ingress points at web-early, so Traefik loads a pod before it is Ready.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: traefik
spec:
  allow:
    - {namespaces: [shop], pools: ["{namespace}-*@kubernetes"]}
  traefik:
    # A headless Service for Traefik's pods, so that each of them is asked.
    urls: ["dns+http://traefik-api.traefik.svc:8080"]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: traefik
    readygate.io/pool: shop-web-early-80@kubernetes
    readygate.io/drain: 15s
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: web-early
  annotations:
    readygate.io/targets-of: web
spec:
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
spec:
  rules:
    - host: www.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: web-early, port: {number: 80}}
