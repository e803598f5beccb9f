# Builds the stand-in CUDA libraries for the PyTorch in VENV. See docs/gpusim.md.
VENV ?= ../.venv
OUT ?= ../target/gpusim

SITE := $(patsubst %/torch/lib,%,$(firstword $(wildcard $(VENV)/lib/python3*/site-packages/torch/lib)))
ifeq ($(and $(SITE),$(wildcard $(SITE)/nvidia/cu13/include/cuda.h)),)
ifneq ($(MAKECMDGOALS),clean)
$(error $(VENV) has no CUDA 13 build of PyTorch; run make setup, or set VENV)
endif
endif

CC := gcc
# NVIDIA's wheels lack crt/, which Triton's has. They also lack nv/target, which only the
# half-precision headers need, so those are skipped by defining their guards.
CUDA_HEADERS := $(foreach wheel,cu13 cudnn nccl,-isystem $(SITE)/nvidia/$(wheel)/include) \
  -idirafter $(SITE)/triton/backends/nvidia/include -D__CUDA_FP16_H__ -D__CUDA_BF16_H__
# Every call keeps its frame, so that a tracer sees cudaMalloc above cuMemAlloc_v2.
COMPILE := $(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -pthread -Isrc -I$(OUT) $(CUDA_HEADERS) \
  -Wall -Wextra -Werror -Wno-unused-parameter -fno-omit-frame-pointer -fno-optimize-sibling-calls

objects = $(patsubst src/%.c,$(OUT)/obj/%.o,$(wildcard src/$(1)/*.c))
DRIVER := $(OUT)/lib/libcuda.so.1

.PHONY: all clean test-programs
.DELETE_ON_ERROR:
all:

# $(call library,NAME,MAJOR,PATTERN,NEEDS) builds libNAME.so.MAJOR from src/NAME, and adds a stub for
# each of PyTorch's imports that matches PATTERN and is defined nowhere.
define library
all: $(OUT)/lib/lib$(1).so.$(2)

$(OUT)/stubs/$(1).c: tools/write-stubs $(OUT)/imports.txt $(call objects,$(1)) $(wildcard src/$(1)/.)
	@mkdir -p $$(@D)
	@tools/write-stubs $(1) '$(3)' $(OUT)/imports.txt $(OUT)/stubs $(call objects,$(1))

$(OUT)/lib/lib$(1).so.$(2): $(OUT)/stubs/$(1).c $(call objects,$(1)) $(call objects,common) $(4)
	@mkdir -p $$(@D)
	@echo "gpusim: linking $$(@F)"
	@$(COMPILE) -shared $$^ -o $$@ -ldl -Wl,-z,defs -Wl,-soname,$$(@F) -Wl,-rpath,'$$$$ORIGIN' \
	  -Wl,--version-script=$(OUT)/stubs/$(1).map
endef

$(eval $(call library,cuda,1,^cu([A-EG-Z]|F[^i])))
$(eval $(call library,cudart,13,@libcudart,$(DRIVER)))
$(eval $(call library,cupti,13,@libcupti,$(DRIVER)))
$(eval $(call library,cublas,13,@libcublas[.]))
$(eval $(call library,cublasLt,13,@libcublasLt))
$(eval $(call library,cudnn,9,@libcudnn))
$(eval $(call library,cufft,12,@libcufft))
$(eval $(call library,cufile,0,^cuFile))
$(eval $(call library,cusolver,12,@libcusolver))
$(eval $(call library,cusparse,12,@libcusparse[.]))
$(eval $(call library,cusparseLt,0,^cusparseLt))
$(eval $(call library,nccl,2,^nccl))
$(eval $(call library,nvidia-ml,1,^nvml))
$(eval $(call library,nvrtc,13,@libnvrtc))
$(eval $(call library,nvshmem_host,3,@NVSHMEM))

# The name that dlopen callers such as cudarc try first.
all: $(OUT)/lib/libcuda.so
$(OUT)/lib/libcuda.so: | $(DRIVER)
	@ln -sf libcuda.so.1 $@

$(OUT)/obj/cuda/lookup.o: $(OUT)/forms.inc
$(OUT)/forms.inc: $(SITE)/nvidia/cu13/include/cudaTypedefs.h Makefile
	@mkdir -p $(@D)
	@sed -En 's/.*\*PFN_(cu\w+)_v([0-9]+)\).*/{"\1", \2},/p' $< | sort -u >$@

$(OUT)/imports.txt: tools/list-imports Makefile $(wildcard $(SITE)/torch/lib/*.so)
	@mkdir -p $(@D)
	@tools/list-imports $(SITE)/torch $(SITE)/nvidia/cu13/include/cuda.h >$@

$(OUT)/obj/%.o: src/%.c $(OUT)/imports.txt
	@mkdir -p $(@D)
	@$(COMPILE) -MMD -MP -c $< -o $@

test-programs: $(OUT)/tests/scenarios $(OUT)/tests/libinjected.so $(OUT)/tests/random_calls $(OUT)/tests/rules

$(OUT)/tests/random_calls: $(wildcard tests/random_*) src/common/simulator.h $(DRIVER)
	@mkdir -p $(@D)
	@$(COMPILE) $(filter-out %.h,$^) -o $@

$(OUT)/tests/scenarios $(OUT)/tests/rules: $(OUT)/tests/%: tests/%.c $(DRIVER) $(OUT)/lib/libcudart.so.13 $(OUT)/lib/libcupti.so.13
	@mkdir -p $(@D)
	@$(COMPILE) $^ -o $@

$(OUT)/tests/libinjected.so: tests/injected.c $(DRIVER) $(OUT)/lib/libcupti.so.13
	@mkdir -p $(@D)
	@$(COMPILE) -shared $^ -o $@

clean:
	rm -rf $(addprefix $(OUT)/,forms.inc imports.txt lib obj stubs tests)

-include $(wildcard $(OUT)/obj/*/*.d)
