/* graft as the object linking layer of LLVM's ORC, in place of JITLink or RuntimeDyld.
 *
 *   C++   builder.setObjectLinkingLayerCreator(graft::orc::create_layer);
 *   C     LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, graft_orc_layer_creator, NULL);
 *
 * ORC still decides what each name means. The layer links into this process only. When a link
 * fails, the execution session's error reporter gets graft's message, and the lookups that needed
 * the object fail. libgraft-orc works with the one major version of LLVM that it was built for. */
#ifndef GRAFT_ORC_H
#define GRAFT_ORC_H

#include <graft/graft.h>
#include <llvm-c/Orc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a layer with a graft session of its own. An LLJIT takes the layer over from its creator
 * function; otherwise end it with LLVMOrcDisposeObjectLayer. NULL only if memory ran out. */
GRAFT_API LLVMOrcObjectLayerRef graft_orc_create_layer(LLVMOrcExecutionSessionRef session);

/* The same with options for the graft session, which may be NULL. Its flags always include
 * GRAFT_SESSION_NO_PROCESS_SYMBOLS, since ORC's generators search the process. */
GRAFT_API LLVMOrcObjectLayerRef graft_orc_create_layer_with(LLVMOrcExecutionSessionRef session,
                                                            const graft_session_options *options,
                                                            graft_error **error);

/* An LLVMOrcLLJITBuilderObjectLinkingLayerCreatorFunction. It does not use `context`. */
GRAFT_API LLVMOrcObjectLayerRef graft_orc_layer_creator(void *context,
                                                        LLVMOrcExecutionSessionRef session,
                                                        const char *triple);

/* The layer's session, for graft_symbolize, graft_session_enable and statistics. The layer owns it
 * and its modules. NULL if the layer is not graft's. */
GRAFT_API graft_session *graft_orc_session(LLVMOrcObjectLayerRef layer);

#ifdef __cplusplus
}

#include <llvm/ExecutionEngine/Orc/Layer.h>
#include <llvm/Support/Error.h>

#include <memory>
#include <string>

namespace graft {
namespace orc {

/* What the error reporter gets when graft fails a link. */
class GRAFT_API LinkError : public llvm::ErrorInfo<LinkError> {
public:
  static char ID;

  explicit LinkError(const graft_error *error);
  graft_error_kind kind() const {
    return kind_;
  }
  void log(llvm::raw_ostream &stream) const override;
  std::error_code convertToErrorCode() const override;

private:
  graft_error_kind kind_;
  std::string message_;
};

/* As graft_orc_create_layer_with. */
GRAFT_API llvm::Expected<std::unique_ptr<llvm::orc::ObjectLayer>>
make_layer(llvm::orc::ExecutionSession &session, const graft_session_options *options = nullptr);

/* As graft_orc_session. */
GRAFT_API graft_session *session_of(llvm::orc::ObjectLayer &layer);

/* For LLJITBuilder::setObjectLinkingLayerCreator, whose other arguments vary with LLVM's version.
 */
struct LayerCreator {
  template <typename... Unused>
  llvm::Expected<std::unique_ptr<llvm::orc::ObjectLayer>>
  operator()(llvm::orc::ExecutionSession &session, Unused &&.../*unused*/) const {
    return make_layer(session);
  }
};
constexpr LayerCreator create_layer{};

} // namespace orc
} // namespace graft
#endif

#endif
