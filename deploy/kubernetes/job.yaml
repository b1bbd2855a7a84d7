# Runs one plan on the node that Kubernetes chooses, and ends when the run has. First create these:
#   kubectl create secret generic regatta-job --from-literal=agent-token=... --from-literal=submit-token=...
#   kubectl create configmap regatta-plan --from-file=plan.toml
# Then set both images to yours, and start it with: kubectl create -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: regatta-
spec:
  # A second pod would submit a second run.
  backoffLimit: 0
  activeDeadlineSeconds: 21600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Long enough for the agent to finish its current round.
      terminationGracePeriodSeconds: 1200
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: regatta
          args: [agent, --name, $(POD), --exit-when-idle, "60", --log-json]
          env:
            - { name: REGATTA_COORDINATOR, value: "regatta:7411" }
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: REGATTA_TOKEN
              valueFrom:
                secretKeyRef: { name: regatta-job, key: agent-token }
          # To use a GPU, add it to `resources.limits`. A CPU limit throttles the engine, unless the
          # node's CPU manager gives the container whole cores.
          resources:
            requests: { cpu: "4", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, subPath: agent/home, mountPath: /var/lib/regatta }
            - { name: scratch, subPath: agent/cache, mountPath: /var/cache/regatta }
            - { name: scratch, subPath: agent/tmp, mountPath: /tmp }
        - name: submit
          image: regatta
          command:
            - sh
            - -c
            - |
              for _ in $(seq 300); do
                regatta agents --json | grep -qF "\"name\": \"$POD\"" && break
                sleep 1
              done
              exec regatta run /plan/plan.toml --set "agents=[\"$POD\"]"
          env:
            - { name: REGATTA_COORDINATOR, value: "regatta:7411" }
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: REGATTA_TOKEN
              valueFrom:
                secretKeyRef: { name: regatta-job, key: submit-token }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: plan, mountPath: /plan }
            - { name: scratch, subPath: submit/home, mountPath: /var/lib/regatta }
            - { name: scratch, subPath: submit/cache, mountPath: /var/cache/regatta }
            - { name: scratch, subPath: submit/tmp, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
        - name: plan
          configMap: { name: regatta-plan }
