# The HTTPRoute points at web-early, so Traefik loads a pod before it is Ready.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: traefik
spec:
  allow:
    - {namespaces: [shop], pools: ["{namespace}-*@kubernetesgateway"]}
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
    readygate.io/pool: shop-web-early-http-80@kubernetesgateway
    readygate.io/drain: auto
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
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: edge
spec:
  gatewayClassName: traefik
  listeners:
    # The port of one of Traefik's entry points.
    - {name: web, protocol: HTTP, port: 8000, allowedRoutes: {namespaces: {from: Same}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: edge}
  hostnames: [www.example.com]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {group: "", kind: Service, name: web-early, port: 80, weight: 1}
