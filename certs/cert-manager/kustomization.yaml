# The install, with cert-manager renewing the certificate and writing the caBundle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests
  - certificates.yaml
patches:
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: readygate
        annotations:
          cert-manager.io/inject-ca-from: readygate/readygate
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: readygate
        namespace: readygate
      spec:
        template:
          spec:
            containers:
              - name: readygate
                args: [serve, "--namespace=$(POD_NAMESPACE)", --tls-dir=/tls]
                volumeMounts:
                  - name: tls
                    mountPath: /tls
                    readOnly: true
            volumes:
              - name: tls
                secret:
                  secretName: readygate-tls
