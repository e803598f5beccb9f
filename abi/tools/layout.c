/* Prints the offsets that abi/src/cpython/layout.rs must hold, from one CPython's own headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include <stdio.h>
#include <structmember.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#elif PY_MINOR_VERSION < 14
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe.h>
#endif

#define SHOW(name, type, member) printf(name " %zu\n", offsetof(type, member))

int main(void) {
  SHOW("type_dealloc", PyTypeObject, tp_dealloc);
  SHOW("type_basic_size", PyTypeObject, tp_basicsize);
  SHOW("type_name", PyTypeObject, tp_name);
  SHOW("type_flags", PyTypeObject, tp_flags);
  SHOW("type_traverse", PyTypeObject, tp_traverse);
  SHOW("type_dict", PyTypeObject, tp_dict);
  SHOW("type_descriptor_get", PyTypeObject, tp_descr_get);
  SHOW("type_mro", PyTypeObject, tp_mro);
  SHOW("descriptor_member", PyMemberDescrObject, d_member);
  SHOW("member_flags", struct PyMemberDef, flags);
  SHOW("code_first_line", PyCodeObject, co_firstlineno);
  SHOW("code_file", PyCodeObject, co_filename);
  SHOW("code_name", PyCodeObject, co_name);
  SHOW("code_line_table", PyCodeObject, co_linetable);
  SHOW("bytes_data", PyBytesObject, ob_sval);
  SHOW("text_state", PyASCIIObject, state);
  printf("text_data %zu %zu\n", sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject));
  printf("gc_links_size %zu\n", sizeof(PyGC_Head));
  printf("gc_generation_size %zu\n", sizeof(struct gc_generation));
  SHOW("gc_generation_count", struct gc_generation, count);
  printf("gc_collecting_before_garbage %zu\n",
         offsetof(struct _gc_runtime_state, garbage) - offsetof(struct _gc_runtime_state, collecting));
  SHOW("thread_next", PyThreadState, next);
  SHOW("thread_id", PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 13
  SHOW("published finalizing", _PyRuntimeState, debug_offsets.runtime_state.finalizing);
  SHOW("published first_interpreter", _PyRuntimeState, debug_offsets.runtime_state.interpreters_head);
  SHOW("published first_thread", _PyRuntimeState, debug_offsets.interpreter_state.threads_head);
#else
  SHOW("finalizing", _PyRuntimeState, _finalizing);
  SHOW("first_interpreter", _PyRuntimeState, interpreters.head);
#if PY_MINOR_VERSION == 10
  SHOW("first_thread", PyInterpreterState, tstate_head);
#else
  SHOW("first_thread", PyInterpreterState, threads.head);
#endif
#endif
#if PY_MINOR_VERSION == 10
  SHOW("thread_frame", PyThreadState, frame);
  SHOW("thread_cframe", PyThreadState, cframe);
  SHOW("cframe_previous", CFrame, previous);
  SHOW("frame_caller", PyFrameObject, f_back);
  SHOW("frame_code", PyFrameObject, f_code);
  SHOW("frame_instruction", PyFrameObject, f_lasti);
  SHOW("frame_globals", PyFrameObject, f_globals);
  SHOW("frame_variables", PyFrameObject, f_localsplus);
  printf("code_size %zu\n", sizeof(PyCodeObject));
#else
  SHOW("code_size", PyCodeObject, co_code_adaptive);
  SHOW("code_instructions", PyCodeObject, co_code_adaptive);
  SHOW("code_first_traceable", PyCodeObject, _co_firsttraceable);
  SHOW("frame_caller", _PyInterpreterFrame, previous);
  SHOW("code_variables", PyCodeObject, co_localsplusnames);
  SHOW("frame_object_data", PyFrameObject, f_frame);
  SHOW("generator_frame", PyGenObject, gi_iframe);
  SHOW("frame_globals", _PyInterpreterFrame, f_globals);
  SHOW("frame_variables", _PyInterpreterFrame, localsplus);
  SHOW("frame_owner", _PyInterpreterFrame, owner);
  printf("owned_by_generator %d\n", FRAME_OWNED_BY_GENERATOR);
  printf("owned_by_frame_object %d\n", FRAME_OWNED_BY_FRAME_OBJECT);
#if PY_MINOR_VERSION == 11
  SHOW("cframe_previous", _PyCFrame, previous);
  SHOW("frame_is_entry", _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION < 13
  SHOW("thread_frame", PyThreadState, cframe);
  SHOW("cframe_frame", _PyCFrame, current_frame);
  SHOW("frame_code", _PyInterpreterFrame, f_code);
  SHOW("frame_instruction", _PyInterpreterFrame, prev_instr);
#else
  SHOW("thread_frame", PyThreadState, current_frame);
  SHOW("frame_code", _PyInterpreterFrame, f_executable);
  SHOW("frame_instruction", _PyInterpreterFrame, instr_ptr);
#endif
#endif
  return 0;
}
