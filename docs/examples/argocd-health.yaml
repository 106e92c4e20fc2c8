# A patch for Argo CD's ConfigMap argocd-cm. It reads our statuses as Helm 4 and Flux do.
data:
  resource.customizations.health.hsm.j5t.io_HSMDevice: &check |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    -- Available stands in for Ready on a resource that is not to be waited for.
    local ready = conditions.Ready or conditions.Available
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "The operator has not seen this yet"}
    end
    local health = "Degraded"
    if ready.status == "True" or ready.type == "Available" then
      health = "Healthy"
    elseif ready.reason == "Starting" or ready.reason == "Pending" then
      health = "Progressing"
    end
    return {status = health, message = ready.reason .. ": " .. (ready.message or "")}
  resource.customizations.health.hsm.j5t.io_HSMPool: *check
  resource.customizations.health.hsm.j5t.io_HSMSecret: *check
  resource.customizations.health.hsm.j5t.io_HSMPushSecret: *check
  resource.customizations.health.hsm.j5t.io_ClusterGenerator: *check
  resource.customizations.health.hsm.j5t.io_ClusterHSMSecret: *check
  resource.customizations.health.hsm.j5t.io_SecretReplica: *check
  resource.customizations.health.apps.j5t.io_SecretService: *check
