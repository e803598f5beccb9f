# Builds the stand-in CUDA libraries for the PyTorch in VENV. See docs/gpusim.md.
VENV ?= ../.venv
OUT ?= ../target/gpusim
# The driver, CUPTI and NCCL are always CUDA 13's. For an older PyTorch, their headers come from here.
DRIVER_VENV ?= ../.venv

site = $(patsubst %/torch/lib,%,$(firstword $(wildcard $(1)/lib/python3*/site-packages/torch/lib)))
SITE := $(call site,$(VENV))
CUDA_13 := $(patsubst %/cuda.h,%,$(firstword $(wildcard \
  $(foreach venv,$(VENV) $(DRIVER_VENV),$(call site,$(venv))/nvidia/cu13/include/cuda.h))))
ifneq ($(MAKECMDGOALS),clean)
ifeq ($(and $(SITE),$(wildcard $(SITE)/nvidia/*/include/cuda_runtime_api.h)),)
$(error $(VENV) has no CUDA build of PyTorch; run make setup, or set VENV)
else ifeq ($(CUDA_13),)
$(error $(DRIVER_VENV) has no CUDA 13 build of PyTorch; run make setup, or set DRIVER_VENV)
endif
endif

CC := gcc
# Before CUDA 13, each library had a folder of its own.
WHEEL_HEADERS := $(wildcard $(foreach wheel,cu13 cuda_runtime cublas cuda_nvrtc cudnn cufft,$(SITE)/nvidia/$(wheel)/include))
HEADERS = $(WHEEL_HEADERS)
$(addprefix $(OUT)/,obj/cuda/% obj/cupti/%): private HEADERS = $(CUDA_13)
$(OUT)/obj/nccl/%: private HEADERS = $(CUDA_13) $(CUDA_13)/../../nccl/include
# NVIDIA's wheels lack crt/, which Triton's has. They also lack nv/target, which only the
# half-precision headers need, so those are skipped by defining their guards.
CUDA_HEADERS = $(addprefix -isystem ,$(OUT)/include $(HEADERS)) \
  -idirafter $(CUDA_13)/../../../triton/backends/nvidia/include -D__CUDA_FP16_H__ -D__CUDA_BF16_H__
# Every call keeps its frame, so that a tracer sees cudaMalloc above cuMemAlloc_v2.
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -pthread -Isrc -I$(OUT) $(CUDA_HEADERS) \
  -Wall -Wextra -Werror -Wno-unused-parameter -fno-omit-frame-pointer -fno-optimize-sibling-calls

objects = $(patsubst src/%.c,$(OUT)/obj/%.o,$(wildcard src/$(1)/*.c))
DRIVER := $(OUT)/lib/libcuda.so.1

.PHONY: all clean test-programs
.DELETE_ON_ERROR:
all:

# $(call path,NAME) is the stand-in for the libNAME that PyTorch's wheels bring, or empty if they bring none.
path = $(addprefix $(OUT)/lib/,$(notdir $(firstword $(wildcard $(SITE)/nvidia/*/lib/lib$(1).so.*))))

# $(call library,NAME,PATTERN,NEEDS,FILE) builds FILE from src/NAME, and adds a stub for each of
# PyTorch's imports that matches PATTERN and is defined nowhere.
library = $(if $(or $(4),$(call path,$(1))),$(call rules,$(1),$(2),$(3),$(or $(4),$(call path,$(1)))))
define rules
all: $(4)

$(OUT)/stubs/$(1).c: tools/write-stubs $(OUT)/imports.txt $(call objects,$(1)) $(wildcard src/$(1)/.)
	@mkdir -p $$(@D)
	@tools/write-stubs $(1) '$(2)' $(OUT)/imports.txt $(OUT)/stubs $(call objects,$(1))

$(4): $(OUT)/stubs/$(1).c $(call objects,$(1)) $(call objects,common) $(3)
	@mkdir -p $$(@D)
	@echo "gpusim: linking $$(@F)"
	@$(COMPILE) -shared $$^ -o $$@ -ldl -Wl,-z,defs -Wl,-soname,$$(@F) -Wl,-rpath,'$$$$ORIGIN' \
	  -Wl,--version-script=$(OUT)/stubs/$(1).map
endef

$(eval $(call library,cuda,^cu([A-EG-Z]|F[^i]),,$(DRIVER)))
$(eval $(call library,cudart,@libcudart,$(DRIVER)))
$(eval $(call library,cupti,@libcupti,$(DRIVER)))
$(eval $(call library,cublas,@libcublas[.]))
$(eval $(call library,cublasLt,@libcublasLt))
$(eval $(call library,cudnn,@libcudnn))
$(eval $(call library,cufft,@libcufft))
$(eval $(call library,cufile,^cuFile))
$(eval $(call library,cusolver,@libcusolver))
$(eval $(call library,cusparse,@libcusparse[.]))
$(eval $(call library,cusparseLt,^cusparseLt))
$(eval $(call library,nccl,^nccl))
$(eval $(call library,nvidia-ml,^nvml,,$(OUT)/lib/libnvidia-ml.so.1))
$(eval $(call library,nvrtc,@libnvrtc))
$(eval $(call library,nvshmem_host,@NVSHMEM))

# The name that dlopen callers such as cudarc try first.
all: $(OUT)/lib/libcuda.so
$(OUT)/lib/libcuda.so: | $(DRIVER)
	@ln -sf libcuda.so.1 $@

$(OUT)/obj/cuda/lookup.o: $(OUT)/forms.inc
$(OUT)/forms.inc: $(CUDA_13)/cudaTypedefs.h Makefile
	@mkdir -p $(@D)
	@sed -En 's/.*\*PFN_(cu\w+)_v([0-9]+)\).*/{"\1", \2},/p' $< | sort -u >$@

$(OUT)/imports.txt: tools/list-imports Makefile $(wildcard $(SITE)/torch/lib/*.so)
	@mkdir -p $(@D)
	@tools/list-imports $(SITE)/torch $(CUDA_13)/cuda.h >$@

# The runtime calls the driver, so this copy hides the one beside an older runtime's headers.
$(OUT)/include/cuda.h: $(CUDA_13)/cuda.h
	@mkdir -p $(@D)
	@cp $< $@

$(OUT)/obj/%.o: src/%.c $(OUT)/imports.txt $(OUT)/include/cuda.h
	@mkdir -p $(@D)
	@$(COMPILE) -MMD -MP -c $< -o $@

test-programs: $(OUT)/tests/scenarios $(OUT)/tests/libinjected.so $(OUT)/tests/random_calls $(OUT)/tests/rules

$(OUT)/tests/random_calls: $(wildcard tests/random_*) src/common/simulator.h $(DRIVER)
	@mkdir -p $(@D)
	@$(COMPILE) $(filter-out %.h,$^) -o $@

$(OUT)/tests/scenarios $(OUT)/tests/rules: $(OUT)/tests/%: tests/%.c $(DRIVER) $(call path,cudart) $(call path,cupti)
	@mkdir -p $(@D)
	@$(COMPILE) $^ -o $@

$(OUT)/tests/libinjected.so: tests/injected.c $(DRIVER) $(call path,cupti)
	@mkdir -p $(@D)
	@$(COMPILE) -shared $^ -o $@

clean:
	rm -rf $(addprefix $(OUT)/,forms.inc imports.txt include lib obj stubs tests)

-include $(wildcard $(OUT)/obj/*/*.d)
