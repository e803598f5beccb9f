/* CUPTI's activity API, as far as torch.profiler needs it. There are never any records. */
#include <cupti.h>

#include "common/common.h"

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream_id,
                                              size_t *dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                  uint64_t *last_id) {
  if (last_id) {
    *last_id = 0;
  }
  return CUPTI_SUCCESS;
}

REVIEWED(cuptiActivityGetNextRecord, CUPTI_ERROR_MAX_LIMIT_REACHED)

REVIEWED(cuptiActivityDisable, CUPTI_SUCCESS)
REVIEWED(cuptiActivityEnable, CUPTI_SUCCESS)
REVIEWED(cuptiActivityEnableCudaEventDeviceTimestamps, CUPTI_SUCCESS)
REVIEWED(cuptiActivityEnableDriverApi, CUPTI_SUCCESS)
REVIEWED(cuptiActivityEnableRuntimeApi, CUPTI_SUCCESS)
REVIEWED(cuptiActivityFlushAll, CUPTI_SUCCESS)
REVIEWED(cuptiActivityPushExternalCorrelationId, CUPTI_SUCCESS)
REVIEWED(cuptiActivityRegisterCallbacks, CUPTI_SUCCESS)
REVIEWED(cuptiActivityRegisterTimestampCallback, CUPTI_SUCCESS)
REVIEWED(cuptiActivitySetAttribute, CUPTI_SUCCESS)
