# Koordinator's NodeSLO, for clusters that do not have it. Install it with `kubectl create`, which never replaces
# one that is there. Only the network fields are described; all others are kept as they are written.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeslos.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  scope: Cluster
  names: {kind: NodeSLO, listKind: NodeSLOList, plural: nodeslos, singular: nodeslo}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Policy, type: string, jsonPath: .spec.resourceQOSStrategy.policies.netQOSPolicy}
        - {name: Bandwidth, type: string, jsonPath: .spec.systemStrategy.totalNetworkBandwidth}
        - {name: LS, type: boolean, jsonPath: .spec.resourceQOSStrategy.lsClass.networkQOS.enable}
        - {name: BE, type: boolean, jsonPath: .spec.resourceQOSStrategy.beClass.networkQOS.enable}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                resourceQOSStrategy:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    policies:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        netQOSPolicy: {type: string, description: tc or terway-qos. Any other turns shaping off.}
                    lsClass: &class
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        networkQOS:
                          type: object
                          description: An integer is a percentage of the total, and a string is a quantity in bit/s.
                          properties:
                            enable: {type: boolean}
                            ingressRequest: {x-kubernetes-int-or-string: true, default: 0}
                            ingressLimit: {x-kubernetes-int-or-string: true, default: 100}
                            egressRequest: {x-kubernetes-int-or-string: true, default: 0}
                            egressLimit: {x-kubernetes-int-or-string: true, default: 100}
                    beClass: *class
                systemStrategy:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    totalNetworkBandwidth:
                      x-kubernetes-int-or-string: true
                      description: In bit/s. Zero leaves it to the speed of the NIC.
